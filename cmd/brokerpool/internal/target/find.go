package target

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/detect"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// find logs in to the first broker of o.URL that answers.
func (t *Target) find(ctx context.Context, o Options) error {
	readings, err := o.readURL()
	if err != nil {
		return err
	}
	members := dial.Members(o.URL)
	search := detect.NewSearch(readings)
	for c := range search.Candidates {
		t.Plain = load.Broker{Protocol: c.Protocol, Endpoint: c.Endpoint}
		if t.Plain.TLS, err = o.TLS.config(c.Endpoint); err != nil {
			return err
		}
		if t.Connector, err = detect.NewConnector(c.Protocol, members[c.Index], t.Plain.TLS); err != nil {
			return err
		}
		if err = t.check(ctx); err == nil {
			return nil
		}
		if errors.Is(err, stomp.ErrOpenWire) && len(readings) == 1 {
			err = fmt.Errorf("%s: %s speaks OpenWire; write openwire:// or openwire+ssl://, with no path", o.urlFlag(), c.Endpoint.Host)
		}
		search.Fail(err)
	}
	var failures []error
	for _, failed := range search.Failures() {
		failures = append(failures, explain(failed))
	}
	return errors.Join(failures...)
}

// explain makes one error of a broker's failure in one protocol, or in two.
func explain(failed []dial.Failure) error {
	if len(failed) == 1 {
		return failed[0].Err
	}
	return fmt.Errorf("%v: %w; %v: %w", failed[0].Protocol, failed[0].Err, failed[1].Protocol, failed[1].Err)
}

// check logs in with the driver itself, since a pool would wait for a broker that is down.
func (t *Target) check(ctx context.Context) error {
	conn, err := t.Connector.Connect(ctx, driver.ConnectOptions{})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, load.ConnectTimeout)
	defer cancel()
	if err := conn.Close(ctx); err != nil {
		return err
	}
	t.server = t.Plain.Identify(ctx)
	t.Plain.Product, _ = stomp.Identify(t.server)
	return ctx.Err()
}
