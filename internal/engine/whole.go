package engine

import (
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
)

// checkCarried refuses what a driver that is no WholeCarrier may ignore. A received message
// passes with its properties, since the driver that filled them in knows them.
func (p *Pool) checkCarried(m *driver.Message) error {
	if m.Mandatory || m.Original == nil && m.HasProperties() {
		return p.mayIgnore("MessageID, Type, Timestamp, AppID, ContentEncoding, GroupID and Mandatory")
	}
	return nil
}

// checkApplied refuses the options of a subscription that the driver may ignore.
func (p *Pool) checkApplied(sub *driver.Subscription) error {
	if !p.carriesWhole && (sub.Exclusive || sub.Priority != 0 || sub.Arguments != nil || sub.DeadLetter != driver.ByCopy) {
		return p.mayIgnore("Exclusive, Priority, Arguments and DeadLetter")
	}
	return nil
}

func (p *Pool) mayIgnore(fields string) error {
	return fmt.Errorf("%w: %T is no driver.WholeCarrier, so it may ignore %s", driver.ErrUnsupported, p.connector, fields)
}
