package main

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/brokerpool/brokerpool/pool"
)

// A sizeValue is a flag's number of bytes, with or without a unit.
type sizeValue int

func (s *sizeValue) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || strings.Contains(text, ",") { // which humanize would drop: 1,5KB is not 15KB
		return errors.New("want a number of bytes, such as 200, 4KiB or 1MB")
	}
	*s = sizeValue(min(n, math.MaxInt32))
	return nil
}

func (s *sizeValue) String() string { return humanize.IBytes(uint64(*s)) }
func (*sizeValue) Type() string     { return "BYTES" }

// A guaranteeValue is a flag's guarantee, in any letter case.
type guaranteeValue pool.Guarantee

func (g *guaranteeValue) Set(text string) error {
	fold := strings.NewReplacer("-", "", "_", "", " ", "").Replace
	for _, known := range []pool.Guarantee{pool.Durable, pool.Confirmed, pool.BestEffort} {
		if strings.EqualFold(fold(text), fold(known.String())) {
			*g = guaranteeValue(known)
			return nil
		}
	}
	return errors.New("want durable, confirmed or best-effort")
}

func (g *guaranteeValue) String() string { return pool.Guarantee(*g).String() }
func (*guaranteeValue) Type() string     { return "NAME" }
