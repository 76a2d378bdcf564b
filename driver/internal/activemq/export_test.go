package activemq

// Retained returns the bytes of waiting messages and uncommitted groups.
func (s *Outboxes) Retained() int { return s.retained }
