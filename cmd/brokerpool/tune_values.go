package main

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/brokerpool/brokerpool/pool"
)

// tuneSize is a flag's number of bytes, with or without a unit.
type tuneSize int

func (s *tuneSize) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || strings.Contains(text, ",") { // which humanize would drop: 1,5KB is not 15KB
		return errors.New("want a number of bytes, such as 200, 4KiB or 1MB")
	}
	*s = tuneSize(min(n, math.MaxInt32))
	return nil
}

func (s *tuneSize) String() string { return humanize.IBytes(uint64(*s)) }
func (*tuneSize) Type() string     { return "BYTES" }

// tuneGuarantee is a flag's guarantee, in any letter case.
type tuneGuarantee pool.Guarantee

func (g *tuneGuarantee) Set(text string) error {
	fold := strings.NewReplacer("-", "", "_", "", " ", "").Replace
	for _, known := range []pool.Guarantee{pool.Durable, pool.Confirmed, pool.BestEffort} {
		if strings.EqualFold(fold(text), fold(known.String())) {
			*g = tuneGuarantee(known)
			return nil
		}
	}
	return errors.New("want durable, confirmed or best-effort")
}

func (g *tuneGuarantee) String() string { return pool.Guarantee(*g).String() }
func (*tuneGuarantee) Type() string     { return "NAME" }
