// Package prefetch decides, for every driver, how many unacknowledged messages a
// subscription holds.
//
// A message that waits in our memory is out of other consumers' reach, uses up the
// broker's consumer timeout, and loses one of its allowed deliveries if we stop.
// So a subscription starts with one, and takes more only as its callers turn out to need them.
//
// Here a message is in progress from when Receive returns it until it is settled, and a window is
// one subscription at the broker, with its prefetch count. A suspect is a message for which
// driver.Delivery.Suspect holds.
//
// A [Policy] chooses the number. A protocol with credit applies it directly. Where
// a window is fixed by subscribing, a [Resizer] applies it by subscribing again.
package prefetch
