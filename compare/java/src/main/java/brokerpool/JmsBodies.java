package brokerpool;

import static brokerpool.Checks.PATIENCE;
import static brokerpool.Checks.arrived;
import static brokerpool.Checks.as;
import static brokerpool.Checks.expect;

import jakarta.jms.BytesMessage;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.util.Map;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;

/**
 * The Java half of jmsbodies_test.go: messages with each kind of body. The arguments are the
 * broker's URL, user and password. An amqp: URL selects Qpid JMS, and any other ActiveMQ's client.
 */
public final class JmsBodies {
  private final JmsTemplate template;

  private JmsBodies(String url, String user, String password) {
    ConnectionFactory client = url.startsWith("amqp:")
        ? new JmsConnectionFactory(user, password, url)
        : new ActiveMQConnectionFactory(user, password, url);
    template = new JmsTemplate(new CachingConnectionFactory(client));
    template.setReceiveTimeout(PATIENCE);
    template.setExplicitQosEnabled(true);
  }

  public static void main(String[] args) throws Exception {
    Orders.serve(new JmsBodies(args[0], args[1], args[2])::obey);
  }

  private String obey(String[] order) throws JMSException {
    String queue = order[1];
    switch (order[0]) {
      case "send" -> {
        template.setDeliveryPersistent(Boolean.parseBoolean(order[3]));
        template.send(queue, session -> {
          Message m = create(session, order[2]);
          m.setJMSCorrelationID(queue);
          return m;
        });
      }
      case "check" -> check(arrived(template.receiveSelected(queue, "JMSCorrelationID = '" + order[3] + "'")), order[2]);
      case "check empty" -> checkEmpty(queue);
      default -> throw new IllegalArgumentException("unknown order " + order[0]);
    }
    return "";
  }

  private static Message create(Session session, String kind) throws JMSException {
    switch (kind) {
      case "map" -> {
        MapMessage m = session.createMapMessage();
        m.setString("item", "tea");
        m.setInt("count", 3);
        return m;
      }
      case "object" -> {
        return session.createObjectMessage(17L);
      }
      case "stream" -> {
        StreamMessage m = session.createStreamMessage();
        m.writeString("tea");
        m.writeInt(3);
        return m;
      }
      case "text" -> {
        return session.createTextMessage("tea");
      }
      case "bytes" -> {
        BytesMessage m = session.createBytesMessage();
        m.writeInt(3);
        return m;
      }
      default -> throw new IllegalArgumentException("unknown kind " + kind);
    }
  }

  private void check(Message m, String kind) throws JMSException {
    switch (kind) {
      case "map" -> expect("map", Map.of("item", "tea", "count", 3), template.getMessageConverter().fromMessage(as(MapMessage.class, m)));
      case "object" -> expect("object", 17L, as(ObjectMessage.class, m).getObject());
      case "stream" -> {
        var stream = as(StreamMessage.class, m);
        expect("first value", "tea", stream.readObject());
        expect("second value", 3, stream.readObject());
      }
      case "text" -> expect("text", "tea", as(TextMessage.class, m).getText());
      case "bytes" -> expect("bytes", 3, as(BytesMessage.class, m).readInt());
      default -> throw new IllegalArgumentException("unknown kind " + kind);
    }
  }

  /** A queue was empty if a message sent now is the first to come out, which takes no timeout. */
  private void checkEmpty(String queue) {
    template.setDeliveryPersistent(true);
    template.convertAndSend(queue, "marker");
    expect("the first message in " + queue, "marker", template.receiveAndConvert(queue));
  }
}
