package amqptest

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/realbroker"
)

// A fuse closes its connection once it has carried a number of bytes.
type fuse struct {
	net.Conn
	left int
}

func (f *fuse) Write(p []byte) (int, error) {
	n, err := f.Conn.Write(p[:min(len(p), f.left)])
	if f.left -= n; n < len(p) {
		f.Close()
		return n, net.ErrClosed
	}
	return n, err
}

func TestRealCutConnectionSettlesEveryTransferHonestly(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		reader, queue := p.connect(t, config{}), realbroker.Name(t)
		reader.Declare(queue)
		var mu sync.Mutex
		fates := make(map[string]error)
		for round := range 8 {
			c := p.connect(t, config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, address)
				return &fuse{conn, 10_000 + 7919*round}, err
			}})
			producer := c.Producer(queue)
			var wg sync.WaitGroup
			for sender := range 32 {
				wg.Go(func() {
					var err error
					for n := 0; err == nil; n++ {
						id := strconv.Itoa(round) + "/" + strconv.Itoa(sender) + "/" + strconv.Itoa(n)
						if sender%4 == 0 {
							err = c.Send(queue, text(id))
						} else {
							err = c.SendOn(producer, text(id))
						}
						mu.Lock()
						fates[id] = err
						mu.Unlock()
					}
					if c.Conn.Err() == nil || errors.Is(err, driver.ErrRejected) {
						t.Errorf("got %v while the connection says %v", err, c.Conn.Err())
					}
				})
			}
			wg.Wait()
			Want(t, c.Conn.Close(c.ctx))
		}

		Want(t, reader.Send(queue, text("end")))
		consumer := reader.Consume(queue, driver.Subscription{Prefetch: 100})
		for d := reader.Take(consumer); string(d.Body) != "end"; d = reader.Take(consumer) {
			fate, known := fates[string(d.Body)]
			if !known || fate != nil && !errors.Is(fate, driver.ErrOutcomeUnknown) {
				t.Errorf("%s arrived again, or after %v", d.Body, fate)
			}
			delete(fates, string(d.Body))
		}
		for id, fate := range fates {
			if fate == nil {
				t.Errorf("%s was confirmed and lost", id)
			}
		}
	})
}
