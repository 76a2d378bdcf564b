// Package settings reads and writes a pool's configuration as text. One table
// of names serves files, the environment and flags.
//
// No error quotes text that failed to parse: it could be a password that was
// pasted in the wrong place.
package settings
