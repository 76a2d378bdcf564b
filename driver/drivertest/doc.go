// Package drivertest checks a driver against the contracts of package driver,
// both directly and through packages pool, producer and consumer.
//
// Call [Run] from a test, once for each broker that the driver supports. The
// broker must be running. It may be shared with other tests, since every check
// keeps to fresh destinations and harms no connection but its own.
//
// Each check is a subtest, so go test's -run flag selects among them. Later
// versions may add checks, and fields to [Config], [Options] and [Features].
package drivertest
