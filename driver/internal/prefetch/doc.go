// Package prefetch decides, for every driver, how many unacknowledged messages a
// subscription holds.
//
// A message that waits in our memory is out of other consumers' reach, uses up the
// broker's consumer timeout, and loses one of its allowed deliveries if we stop.
// So a subscription starts with one, and takes more only as it proves to need them.
//
// A [Policy] makes that decision. A protocol with credit applies it directly. Where
// a window is fixed by subscribing, a [Resizer] applies it by subscribing again.
package prefetch
