package brokerpool;

import static brokerpool.Checks.PATIENCE;
import static brokerpool.Checks.arrived;
import static brokerpool.Checks.expect;

import java.net.URI;
import java.util.Date;
import java.util.List;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageDeliveryMode;
import org.springframework.amqp.core.MessageProperties;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.support.converter.JacksonJsonMessageConverter;
import org.springframework.amqp.support.postprocessor.DelegatingDecompressingPostProcessor;
import org.springframework.amqp.support.postprocessor.GZipPostProcessor;

/** The Java half of spring_test.go. The argument is RabbitMQ's URL, with the login in it. */
public final class SpringAmqp {
  record Purchase(int number, String item) {}

  private static final Purchase PURCHASE = new Purchase(17, "Grüße");
  private static final Date MADE = new Date(1_700_000_000_000L);
  private static final List<String> ROUTE = List.of("shop", "depot");

  private final RabbitTemplate template;
  private final RabbitAdmin admin;

  private SpringAmqp(URI broker) {
    template = new RabbitTemplate(new CachingConnectionFactory(broker));
    template.setMessageConverter(new JacksonJsonMessageConverter("brokerpool"));
    template.setBeforePublishPostProcessors(new GZipPostProcessor());
    admin = new RabbitAdmin(template.getConnectionFactory());
  }

  public static void main(String[] args) throws Exception {
    Orders.serve(new SpringAmqp(URI.create(args[0]))::obey);
  }

  private String obey(String[] order) {
    String queue = order[1];
    switch (order[0]) {
      case "declare" -> admin.declareQueue(new Queue(queue));
      case "delete" -> admin.deleteQueue(queue);
      case "send" -> template.convertAndSend(queue, PURCHASE, SpringAmqp::describe);
      case "check" -> check(queue, order[2], Boolean.parseBoolean(order[3]));
      default -> throw new IllegalArgumentException("unknown order " + order[0]);
    }
    return "";
  }

  private static Message describe(Message m) {
    MessageProperties p = m.getMessageProperties();
    p.setMessageId("purchase-17");
    p.setType("purchase.made");
    p.setAppId("shop");
    p.setTimestamp(MADE);
    p.setPriority(20);
    p.setHeader("x-route", ROUTE);
    return m;
  }

  /** Receives one message, and throws unless it is the purchase with all its properties. */
  private void check(String queue, String encoding, boolean hasList) {
    Message m = arrived(template.receive(queue, PATIENCE));
    MessageProperties p = m.getMessageProperties();
    expect("content encoding", encoding, p.getContentEncoding());
    expect("content type", "application/json", p.getContentType());
    expect("message id", "purchase-17", p.getMessageId());
    expect("type", "purchase.made", p.getType());
    expect("app id", "shop", p.getAppId());
    expect("timestamp", MADE, p.getTimestamp());
    expect("priority", 20, p.getPriority());
    expect("delivery mode", MessageDeliveryMode.PERSISTENT, p.getReceivedDeliveryMode());
    expect("x-route", hasList ? ROUTE : null, p.getHeader("x-route"));
    Message plain = new DelegatingDecompressingPostProcessor().postProcessMessage(m);
    expect("body", PURCHASE, template.getMessageConverter().fromMessage(plain));
  }
}
