// Package manual tests the README and the pages under docs/: their Go code
// compiles, their links lead somewhere, and a program links no more than they
// say. The code that no public package has as an Example is kept here.
package manual
