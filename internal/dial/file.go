package dial

import (
	"fmt"
	"io"
	"os"
)

// ReadFile is os.ReadFile for a file of at most limitMiB. It reads no further,
// so path may be a pipe or a device that never ends.
func ReadFile(path string, limitMiB int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(limitMiB)<<20+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > limitMiB<<20:
		return nil, fmt.Errorf("%s is above %d MiB, the limit for such a file", path, limitMiB)
	}
	return data, nil
}
