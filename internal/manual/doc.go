// Package manual tests the README and the pages under docs/: their Go code is
// code that compiles, and their links lead somewhere. The code that no public
// package has as an Example is kept here.
package manual
