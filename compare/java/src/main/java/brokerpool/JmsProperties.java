package brokerpool;

import static brokerpool.Checks.PATIENCE;
import static brokerpool.Checks.arrived;
import static brokerpool.Checks.expect;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;

/** The Java half of jmsproperties_test.go. The arguments are the broker's URL, user and password. */
public final class JmsProperties {
  private final JmsTemplate template;

  private JmsProperties(String url, String user, String password) {
    template = new JmsTemplate(new CachingConnectionFactory(new ActiveMQConnectionFactory(user, password, url)));
    template.setReceiveTimeout(PATIENCE);
  }

  public static void main(String[] args) throws Exception {
    Orders.serve(new JmsProperties(args[0], args[1], args[2])::obey);
  }

  private String obey(String[] order) throws JMSException {
    switch (order[0]) {
      case "send" -> {
        return send(order[1]);
      }
      case "check" -> check(arrived(template.receiveSelected(order[1], order[2])));
      default -> throw new IllegalArgumentException("unknown order " + order[0]);
    }
    return "";
  }

  /** Returns the JMSMessageID and JMSTimestamp that the client chose, with a space between them. */
  private String send(String queue) throws JMSException {
    var sent = new Message[1];
    template.convertAndSend(queue, "tea", m -> {
      m.setJMSType("purchase.made");
      sent[0] = m;
      return m;
    });
    return sent[0].getJMSMessageID() + " " + sent[0].getJMSTimestamp();
  }

  private static void check(Message m) throws JMSException {
    expect("type", "purchase.made", m.getJMSType());
    expect("timestamp", 1_700_000_000_123L, m.getJMSTimestamp());
    expect("app id", "shop", m.getStringProperty("JMSXAppID"));
    expect("content encoding", "identity", m.getStringProperty("content-encoding"));
    expect("group id", "customer-5", m.getStringProperty("JMSXGroupID"));
  }
}
