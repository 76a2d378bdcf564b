package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// A Throttle keeps an event that may recur with every message to one log line
// a minute. The zero value is ready for use.
type Throttle struct {
	next  atomic.Int64 // Unix nanoseconds
	since atomic.Int64
}

// Warn notes an occurrence, and logs it unless a line was logged within the last minute.
// The field "times" counts the occurrences since that line.
func (t *Throttle) Warn(log *zap.Logger, msg string, fields ...zap.Field) {
	t.log(log, zap.WarnLevel, msg, fields)
}

// Error is Warn at a higher level.
func (t *Throttle) Error(log *zap.Logger, msg string, fields ...zap.Field) {
	t.log(log, zap.ErrorLevel, msg, fields)
}

func (t *Throttle) log(log *zap.Logger, level zapcore.Level, msg string, fields []zap.Field) {
	t.since.Add(1)
	now, next := time.Now(), t.next.Load()
	if now.UnixNano() >= next && t.next.CompareAndSwap(next, now.Add(time.Minute).UnixNano()) {
		// Concat copies fields, which keeps them off the heap when nothing is logged.
		log.WithOptions(zap.AddCallerSkip(2)).Log(level, msg, slices.Concat(fields, []zap.Field{zap.Int64("times", t.since.Swap(0))})...)
	}
}
