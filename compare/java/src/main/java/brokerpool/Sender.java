package brokerpool;

import jakarta.jms.BytesMessage;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;

/** Threads that send ten-byte messages to one queue, through JmsTemplate over a pool. */
final class Sender {
  private static final byte[] BODY = "0123456789".getBytes(StandardCharsets.US_ASCII);

  /** The pool is "spring" or "pooled-jms". Sessions are counted for each connection. */
  record Settings(String pool, int connections, int sessions, boolean cacheProducers) {}

  private final List<JmsTemplate> templates = new ArrayList<>();
  private final List<Runnable> closers = new ArrayList<>();
  private final ExecutorService executor = Executors.newCachedThreadPool();
  private final Settings settings;
  private final boolean async;
  private final int threads;
  private final Queue queue;
  private volatile boolean stop;

  /** The guarantee is "durable", "confirmed" or "best-effort", with brokerpool's meanings. */
  Sender(ActiveMQConnectionFactory client, Settings settings, String guarantee, int threads, String queue) {
    this.settings = settings;
    this.async = guarantee.equals("best-effort");
    this.threads = threads;
    this.queue = new ActiveMQQueue(queue);

    client.setUseAsyncSend(async);
    client.setAlwaysSyncSend(!async);
    for (var pool : pools(client)) {
      var template = new JmsTemplate(pool);
      template.setExplicitQosEnabled(true);
      template.setDeliveryPersistent(guarantee.equals("durable"));
      template.setMessageIdEnabled(false);
      template.setMessageTimestampEnabled(false);
      templates.add(template);
    }
  }

  private List<ConnectionFactory> pools(ConnectionFactory client) {
    var pools = new ArrayList<ConnectionFactory>();
    switch (settings.pool()) {
      case "spring" -> {
        // This factory has one connection, so the threads are dealt out among several factories.
        for (int i = 0; i < settings.connections(); i++) {
          var pool = new CachingConnectionFactory(client);
          pool.setSessionCacheSize(settings.sessions());
          pool.setCacheProducers(settings.cacheProducers());
          pools.add(pool);
          closers.add(pool::destroy);
        }
      }
      case "pooled-jms" -> {
        var pool = new JmsPoolConnectionFactory();
        pool.setConnectionFactory(client);
        pool.setMaxConnections(settings.connections());
        pool.setMaxSessionsPerConnection(settings.sessions());
        pool.setConnectionIdleTimeout(0);
        pool.setUseAnonymousProducers(!settings.cacheProducers());
        pool.setExplicitProducerCacheSize(settings.cacheProducers() ? 1 : 0);
        pools.add(pool);
        closers.add(pool::stop);
      }
      default -> throw new IllegalArgumentException("unknown pool " + settings.pool());
    }
    return pools;
  }

  /** Sends for the given time, and returns the number of messages once the broker has them all. */
  long sendFor(Duration turn) throws Exception {
    stop = false;
    var counts = new ArrayList<Future<Long>>();
    for (int i = 0; i < threads; i++) {
      var template = templates.get(i % templates.size());
      counts.add(executor.submit(() -> sendUntilStopped(template)));
    }
    Thread.sleep(turn.toMillis());
    stop = true;

    long total = 0;
    for (var count : counts) {
      total += count.get();
    }
    if (async) {
      flush();
    }
    return total;
  }

  private long sendUntilStopped(JmsTemplate template) {
    long count = 0;
    do {
      template.send(queue, Sender::message);
      count++;
    } while (!stop);
    return count;
  }

  private static BytesMessage message(Session session) throws JMSException {
    var message = session.createBytesMessage();
    message.writeBytes(BODY);
    return message;
  }

  /**
   * Makes a round trip on each connection, which the broker answers after the sends before it.
   * pooled-jms lends its connections in rotation.
   */
  private void flush() {
    for (int i = 0; i < settings.connections(); i++) {
      templates.get(i % templates.size()).execute(session -> {
        session.createTemporaryQueue().delete();
        return null;
      }, false);
    }
  }

  void close() {
    executor.shutdown();
    closers.forEach(Runnable::run);
  }
}
