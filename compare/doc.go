// Package compare sets brokerpool beside other pools: Spring's JmsTemplate over
// CachingConnectionFactory and over pooled-jms on ActiveMQ, and watermill-amqp
// on RabbitMQ. It also tests that messages pass between brokerpool and JMS.
//
// It is a module of its own, so that brokerpool depends on none of them.
// scripts/compare starts a broker and runs one comparison on it:
//
//	scripts/compare java
//	scripts/compare watermill
//
// The tests find their broker as package realbroker describes, and need Maven
// and a JDK, version 17 or later.
package compare
