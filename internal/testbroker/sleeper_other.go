//go:build !linux

package testbroker

func newSleeper() sleeper { return make(timerSleeper) }
