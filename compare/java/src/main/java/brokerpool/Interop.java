package brokerpool;

import static brokerpool.Checks.PATIENCE;
import static brokerpool.Checks.arrived;
import static brokerpool.Checks.as;
import static brokerpool.Checks.expect;

import jakarta.jms.BytesMessage;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TextMessage;
import java.time.Duration;
import java.util.Collections;
import java.util.Enumeration;
import java.util.HexFormat;
import java.util.Locale;
import java.util.Set;
import java.util.TreeSet;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;

/** The JMS half of interop_test.go, which describes the same samples in Go. */
final class Interop {
  private static final String TEXT = "Grüße, 世界\nsecond line";
  private static final String AWKWARD = "a:b\\c\nd é";
  private static final long TTL = Duration.ofHours(1).toMillis();

  private final ConnectionFactory pool;

  Interop(ConnectionFactory client) {
    pool = new CachingConnectionFactory(client);
  }

  /** Receives one message, and throws unless it is the named sample. */
  void check(String queue, String sample) throws JMSException {
    Message m = arrived(template().receive(queue));
    switch (sample) {
      case "text" -> {
        expect("text", TEXT, as(TextMessage.class, m).getText());
        expect("delivery mode", DeliveryMode.PERSISTENT, m.getJMSDeliveryMode());
        expect("priority", 7, m.getJMSPriority());
        expect("correlation id", "order:17", m.getJMSCorrelationID());
        expect("reply-to", new ActiveMQQueue("replies"), m.getJMSReplyTo());
        long left = m.getJMSExpiration() - System.currentTimeMillis();
        expect("about an hour in " + left + " ms", true, left > TTL - 2 * PATIENCE && left <= TTL);
        expect("properties", Set.of("note", "count", "big", "ratio", "urgent"), propertyNames(m));
        expect("note", AWKWARD, m.getStringProperty("note"));
        expect("count", -42, m.getIntProperty("count"));
        expect("big", Long.MAX_VALUE, m.getLongProperty("big"));
        expect("ratio", 0.25, m.getDoubleProperty("ratio"));
        expect("urgent", true, m.getBooleanProperty("urgent"));
      }
      case "binary" -> {
        expect("bytes", HexFormat.of().formatHex(everyByte()), hex(as(BytesMessage.class, m)));
        expect("delivery mode", DeliveryMode.NON_PERSISTENT, m.getJMSDeliveryMode());
        expect("priority", 0, m.getJMSPriority());
        expect("reply-to", new ActiveMQTopic("news"), m.getJMSReplyTo());
        expectBare(m);
      }
      case "readable bytes" -> {
        expect("bytes", "616263", hex(as(BytesMessage.class, m)));
        expectDefaults(m);
      }
      case "empty text" -> {
        expect("text", "", as(TextMessage.class, m).getText());
        expectDefaults(m);
      }
      case "empty bytes" -> {
        expect("bytes", "", hex(as(BytesMessage.class, m)));
        expectDefaults(m);
      }
      default -> throw new IllegalArgumentException("unknown sample " + sample);
    }
  }

  /** Sends the named sample. */
  void send(String queue, String sample) {
    var template = template();
    template.setExplicitQosEnabled(true);
    switch (sample) {
      case "text" -> {
        template.setPriority(7);
        template.setTimeToLive(TTL);
        template.convertAndSend(queue, TEXT, m -> {
          m.setJMSCorrelationID("order:17");
          m.setJMSReplyTo(new ActiveMQQueue("replies"));
          m.setStringProperty("note", AWKWARD);
          m.setIntProperty("count", -42);
          m.setLongProperty("big", Long.MAX_VALUE);
          m.setDoubleProperty("ratio", 0.25);
          m.setBooleanProperty("urgent", true);
          return m;
        });
      }
      case "binary" -> {
        template.setPriority(0);
        template.setDeliveryPersistent(false);
        template.convertAndSend(queue, everyByte(), m -> {
          m.setJMSReplyTo(new ActiveMQTopic("news"));
          return m;
        });
      }
      case "readable bytes" -> template.convertAndSend(queue, new byte[] {'a', 'b', 'c'});
      case "empty text" -> template.convertAndSend(queue, "");
      case "empty bytes" -> template.convertAndSend(queue, new byte[0]);
      default -> throw new IllegalArgumentException("unknown sample " + sample);
    }
  }

  /** Answers one request with its text in upper case. */
  void answer(String queue) throws JMSException {
    var template = template();
    var request = as(TextMessage.class, arrived(template.receive(queue)));
    template.convertAndSend(as(TemporaryQueue.class, request.getJMSReplyTo()), request.getText().toUpperCase(Locale.ROOT), m -> {
      m.setJMSCorrelationID(request.getJMSCorrelationID());
      return m;
    });
  }

  /**
   * Returns the text of the reply to a request, which comes on a temporary queue. The reply must
   * bear the correlation id or, if that is empty, the request's message id.
   */
  String request(String queue, String text, String correlationId) throws JMSException {
    var request = new Message[1];
    Message reply = arrived(template().sendAndReceive(queue, session -> {
      request[0] = session.createTextMessage(text);
      request[0].setJMSCorrelationID(correlationId.isEmpty() ? null : correlationId);
      return request[0];
    }));
    expect("correlation id", correlationId.isEmpty() ? request[0].getJMSMessageID() : correlationId, reply.getJMSCorrelationID());
    return as(TextMessage.class, reply).getText();
  }

  private JmsTemplate template() {
    var template = new JmsTemplate(pool);
    template.setReceiveTimeout(PATIENCE);
    return template;
  }

  private static void expectDefaults(Message m) throws JMSException {
    expect("delivery mode", DeliveryMode.PERSISTENT, m.getJMSDeliveryMode());
    expect("priority", Message.DEFAULT_PRIORITY, m.getJMSPriority());
    expect("reply-to", null, m.getJMSReplyTo());
    expectBare(m);
  }

  private static void expectBare(Message m) throws JMSException {
    expect("expiration", 0L, m.getJMSExpiration());
    expect("correlation id", null, m.getJMSCorrelationID());
    expect("properties", Set.of(), propertyNames(m));
  }

  private static Set<String> propertyNames(Message m) throws JMSException {
    var names = new TreeSet<String>();
    Enumeration<?> all = m.getPropertyNames();
    Collections.list(all).forEach(name -> names.add((String) name));
    return names;
  }

  private static byte[] everyByte() {
    var bytes = new byte[256];
    for (int i = 0; i < bytes.length; i++) {
      bytes[i] = (byte) i;
    }
    return bytes;
  }

  private static String hex(BytesMessage m) throws JMSException {
    var bytes = new byte[(int) m.getBodyLength()];
    m.readBytes(bytes);
    return HexFormat.of().formatHex(bytes);
  }
}
