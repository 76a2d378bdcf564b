// Package rabbitmq holds what the drivers know about RabbitMQ whichever protocol they speak:
// its limits, its queue arguments and dead-lettering, and how a destination maps to an exchange
// and a routing key. That mapping is the STOMP plugin's, so that a destination means the same
// queue in all three protocols.
package rabbitmq
