package vm

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// maxDevices bounds the state that a hypervisor hands over, which is usually some kilobytes.
const maxDevices = 16 << 20

// ReadDevices reads the state that a hypervisor has written to file.
func ReadDevices(file *os.File) ([]byte, error) {
	devices, err := io.ReadAll(io.NewSectionReader(file, 0, maxDevices+1))
	switch {
	case err != nil:
		return nil, err
	case len(devices) == 0:
		return nil, errors.New("the hypervisor wrote no state")
	case len(devices) > maxDevices:
		return nil, fmt.Errorf("the hypervisor wrote more than %d MiB of state", maxDevices>>20)
	}
	return devices, nil
}
