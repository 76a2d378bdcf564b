package testbroker

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// minSilence keeps a short heart-beat interval from cutting a client on a busy machine.
const minSilence = 500 * time.Millisecond

// connect answers CONNECT. The caller holds Broker.mu.
//
// The specification leaves CONNECT's headers unescaped, but go-stomp escapes
// them, and real brokers cope. So the login and the host are tried both ways.
func (c *Conn) connect(req *request) error {
	b := c.b
	reject := func(format string, args ...any) error {
		return &refusal{text: fmt.Sprintf(format, args...), then: endConn}
	}
	version := negotiateVersion(string(req.Get(frame.AcceptVersion)))
	if version == "" {
		return reject("supported protocol versions are 1.0, 1.1 and 1.2")
	}
	if login := string(req.Get(frame.Login)); !b.admits(login, string(req.Get(frame.Passcode))) {
		return reject("access refused: user name [%s] or password is invalid", login)
	}
	host := cmp.Or(string(req.Get(frame.Host)), "/")
	if hosts := b.cfg.VirtualHosts; len(hosts) > 0 && !slices.Contains(hosts, host) && !slices.Contains(hosts, stomp.Unescape(host)) {
		return reject("virtual host %q access denied", host)
	}
	var beats heartBeats
	if version != "1.0" {
		var err error
		if beats, err = negotiateHeartBeats(string(req.Get(frame.HeartBeat)), b.cfg.HeartBeat); err != nil {
			return reject("invalid heart-beat %q", req.Get(frame.HeartBeat))
		}
	}
	if id := string(req.Get(stomp.ClientIDHeader)); id != "" {
		if _, taken := b.clientIDs[id]; taken {
			return reject("client-id %q is already connected", id)
		}
		b.clientIDs[id], c.clientID = struct{}{}, id
	}

	c.connected, c.escaping = true, stomp.EscapingFor(version)
	c.reader.SetEscaping(c.escaping)
	if beats.fromClient > 0 {
		c.silence.Store(int64(max(3*beats.fromClient, minSilence)))
		c.expectInput() // a delay line is already reading
	}
	if beats.toClient > 0 {
		b.wg.Go(func() { c.beat(beats.toClient) })
	}

	out := stomp.AppendCommand(c.replies, frame.CONNECTED)
	out = stomp.AppendField(out, stomp.NoEscaping, frame.Version, version)
	out = stomp.AppendField(out, stomp.NoEscaping, frame.Server, b.cfg.Server)
	out = stomp.AppendField(out, stomp.NoEscaping, frame.HeartBeat, cmp.Or(beats.answer, "0,0"))
	out = stomp.AppendIntField(out, frame.Session, c.id)
	c.replies = stomp.AppendBody(out, "")
	return nil
}

func (b *Broker) admits(login, passcode string) bool {
	matches := func(login, passcode string) bool {
		want, known := b.logins[login]
		return known && passcode == want
	}
	return len(b.logins) == 0 || matches(login, passcode) ||
		matches(stomp.Unescape(login), stomp.Unescape(passcode))
}

// negotiateVersion returns the highest version in common, or "".
func negotiateVersion(accepted string) (best string) {
	for v := range strings.SplitSeq(cmp.Or(accepted, "1.0"), ",") {
		if v = strings.TrimSpace(v); v == "1.0" || v == "1.1" || v == "1.2" {
			best = max(best, v)
		}
	}
	return best
}

type heartBeats struct {
	answer               string
	fromClient, toClient time.Duration // 0 is off
}

func negotiateHeartBeats(asked, answer string) (heartBeats, error) {
	asked = cmp.Or(asked, "0,0")
	if answer == "" {
		sends, wants, _ := strings.Cut(asked, ",")
		answer = wants + "," + sends
	}
	clientSends, clientWants, err := frame.ParseHeartBeat(asked)
	if err != nil {
		return heartBeats{}, err
	}
	sends, wants, err := frame.ParseHeartBeat(answer)
	agree := func(x, y time.Duration) time.Duration {
		if x == 0 || y == 0 {
			return 0
		}
		return max(x, y)
	}
	return heartBeats{answer, agree(clientSends, wants), agree(clientWants, sends)}, err
}

// beat keeps the client from going a whole interval without output.
func (c *Conn) beat(interval time.Duration) {
	// Output can come just after one tick, and so put the next beat off for two.
	ticker := time.NewTicker(interval / 3)
	defer ticker.Stop()
	for {
		select {
		case <-c.done:
			return
		case <-ticker.C:
		}
		c.b.mu.Lock()
		if c.out.quiet && !c.out.writing && c.out.size() == 0 {
			c.out.insert(beatInsert, []byte{'\n'})
			c.scheduleWrite()
		}
		c.out.quiet = c.out.started
		c.b.unlock()
	}
}
