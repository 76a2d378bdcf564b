package brokerpool;

import static brokerpool.Checks.PATIENCE;
import static brokerpool.Checks.arrived;
import static brokerpool.Checks.as;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import java.util.HashMap;
import java.util.Map;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;

/** The Java half of jmsrouting_test.go. The arguments are the broker's URL, user and password. */
public final class JmsRouting {
  private final Session session;
  private final Map<String, MessageConsumer> consumers = new HashMap<>();

  private JmsRouting(Connection connection) throws JMSException {
    session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
    connection.start();
  }

  public static void main(String[] args) throws Exception {
    Orders.serve(new JmsRouting(new ActiveMQConnectionFactory(args[1], args[2], args[0]).createConnection())::obey);
  }

  /** An order's subject is a queue's name, or "topic://" and a topic's. */
  private String obey(String[] order) throws JMSException {
    String name = order[1];
    var destination = ActiveMQDestination.createDestination(name, ActiveMQDestination.QUEUE_TYPE);
    switch (order[0]) {
      case "declare" -> session.createConsumer(destination).close();
      case "subscribe" -> consumers.put(name, session.createConsumer(destination, order.length > 2 ? order[2] : null));
      case "receive" -> {
        return as(TextMessage.class, arrived(consumers.get(name).receive(PATIENCE))).getText();
      }
      case "send" -> {
        TextMessage m = session.createTextMessage(order[2]);
        if (order.length > 3) {
          m.setObjectProperty(order[3], order[4].matches("\\d+") ? Integer.valueOf(order[4]) : order[4]);
        }
        try (var producer = session.createProducer(destination)) {
          producer.send(m);
        }
      }
      default -> throw new IllegalArgumentException("unknown order " + order[0]);
    }
    return "";
  }
}
