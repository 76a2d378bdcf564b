//go:build !linux

package testbroker

func newAlarm() alarm { return make(timerAlarm) }
