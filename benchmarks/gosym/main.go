// The peer for Go lookups: debug/gosym on the binary in argument 1, for the hexadecimal addresses in the file in
// argument 2. It prints CPU seconds to open the table, the heap bytes that it holds, and CPU seconds for each address.
package main

import (
	"debug/elf"
	"debug/gosym"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func cpu() float64 {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func heap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func open(path string) *gosym.Table {
	file := must(elf.Open(path))
	defer file.Close()
	section := file.Section(".gopclntab")
	if section == nil {
		section = file.Section(".data.rel.ro.gopclntab")
	}
	return must(gosym.NewTable(nil, gosym.NewLineTable(must(section.Data()), file.Section(".text").Addr)))
}

func main() {
	var addresses []uint64
	for _, text := range strings.Fields(string(must(os.ReadFile(os.Args[2])))) {
		addresses = append(addresses, must(strconv.ParseUint(text, 0, 64)))
	}
	before := heap()
	started := cpu()
	table := open(os.Args[1])
	opening := cpu() - started
	held := heap() - before

	named := 0
	started = cpu()
	for _, address := range addresses {
		if _, _, function := table.PCToLine(address); function != nil {
			named++
		}
	}
	each := (cpu() - started) / float64(len(addresses))
	if named < len(addresses)/2 {
		panic("debug/gosym named too few addresses")
	}
	fmt.Println(opening, held, each)
}
