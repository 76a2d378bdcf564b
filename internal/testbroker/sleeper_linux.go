package testbroker

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// timerfdSleeper waits in the network poller for a kernel timer, which keeps time
// to some microseconds and, unlike nanosleep, occupies no thread.
type timerfdSleeper struct{ file *os.File }

func newSleeper() sleeper {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return make(timerSleeper)
	}
	return timerfdSleeper{os.NewFile(uintptr(fd), "timerfd")}
}

// sleep ignores errors, which mean that the sleeper is closed.
func (a timerfdSleeper) sleep(d time.Duration) {
	raw, err := a.file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		err = unix.TimerfdSettime(int(fd), 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
	})
	if err == nil {
		var expirations [8]byte
		_, _ = a.file.Read(expirations[:])
	}
}

func (a timerfdSleeper) close() { _ = a.file.Close() }
