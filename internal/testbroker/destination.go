package testbroker

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

const (
	queuePrefix      = "/queue/"
	topicPrefix      = "/topic/"
	tempPrefix       = "/temp-queue/"
	remoteTempPrefix = "/remote-temp-queue/"

	// These two bound the memory that discarded messages can cost.
	maxCountedDestinations = 4096
	maxCachedRoutes        = 1024
)

// destination is a queue or a topic.
type destination struct {
	name  string
	label string // MESSAGE's destination header
	topic bool
	owner *Conn // of a temporary queue

	received atomic.Int64
	stores   atomic.Bool // queues is not empty

	// Broker.mu guards these.
	queues           []*queue // one, or for a topic one for each subscription
	delivered, acked int64
}

// canonical returns the one name of a destination that has several spellings.
func canonical(name string) string {
	for _, prefix := range []string{queuePrefix, topicPrefix, remoteTempPrefix} {
		if strings.HasPrefix(name, prefix) {
			return name
		}
	}
	return queuePrefix + strings.TrimPrefix(name, "/amq/queue/")
}

// destination finds or creates the destination with a canonical name. The caller holds mu.
func (b *Broker) destination(name string) *destination {
	d := b.destinations[name]
	if d == nil {
		d = &destination{name: name, label: name, topic: strings.HasPrefix(name, topicPrefix)}
		if !d.topic {
			d.addQueue(b)
		}
		b.destinations[name] = d
	}
	return d
}

func (d *destination) addQueue(b *Broker) *queue {
	q := &queue{b: b, dest: d}
	d.queues = append(d.queues, q)
	d.stores.Store(true)
	return q
}

// removeQueue drops q with its messages.
func (d *destination) removeQueue(q *queue) {
	d.queues = slices.DeleteFunc(d.queues, func(other *queue) bool { return other == q })
	d.stores.Store(len(d.queues) > 0)
	q.drop()
}

// resolve returns the destination that the client means. The caller holds Broker.mu.
func (c *Conn) resolve(name string) (*destination, error) {
	if local, ok := strings.CutPrefix(name, tempPrefix); ok {
		d := c.b.destination(remoteTempPrefix + strconv.FormatInt(c.id, 10) + "-" + local)
		if d.owner == nil {
			d.owner, d.label = c, name
			c.temps = append(c.temps, d)
		}
		return d, nil
	}
	switch name = canonical(name); {
	case name == queuePrefix || name == topicPrefix:
		return nil, refusef("missing destination")
	case strings.HasPrefix(name, remoteTempPrefix) && c.b.destinations[name] == nil:
		// The responder stays connected: it could not know that the requester had left.
		return nil, &refusal{text: "temporary destination " + name + " does not exist", then: stayOpen}
	}
	return c.b.destination(name), nil
}

// routeCache lets a connection's reader find a SEND's destination without a
// lock. It holds no temporary queues, the only destinations that are ever deleted.
type routeCache struct {
	last   route
	byName map[string]route
}

type route struct {
	name string
	dest *destination
}

// route is resolve for a SEND. The caller does not hold Broker.mu.
func (c *Conn) route(name []byte) (*destination, error) {
	cache := &c.routes
	if cache.last.dest != nil && cache.last.name == string(name) {
		return cache.last.dest, nil
	}
	if r, ok := cache.byName[string(name)]; ok {
		cache.last = r
		return r.dest, nil
	}

	c.lock()
	defer c.b.mu.Unlock()
	if c.ended.Load() {
		return nil, errEndConn
	}
	r, known := route{name: string(name)}, len(c.b.destinations)
	var err error
	if r.dest, err = c.resolve(r.name); err != nil || r.dest.owner != nil {
		return r.dest, err
	}
	// A topic must stay known if a transaction may yet publish to it.
	unneeded := c.b.cfg.Discard || r.dest.topic && len(c.transactions) == 0
	if unneeded && known >= maxCountedDestinations && len(c.b.destinations) > known {
		delete(c.b.destinations, r.dest.name)
		return r.dest, nil
	}
	if cache.last.dest != nil {
		if cache.byName == nil || len(cache.byName) >= maxCachedRoutes {
			cache.byName = map[string]route{}
		}
		cache.byName[cache.last.name], cache.byName[r.name] = cache.last, r
	}
	cache.last = r
	return r.dest, nil
}

// discards reports whether a message for d would be stored nowhere.
func (b *Broker) discards(d *destination) bool { return b.cfg.Discard || !d.stores.Load() }
