package testcluster

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const (
	debianAdvice = "apt-get install containerd runc containernetworking-plugins busybox-static nftables"
	kubeAdvice   = "run make kube, or name the folder of etcd, Kubernetes and CoreDNS in KUBE_BIN"
)

// findPrograms returns the path of each program by name, or all that the machine lacks.
func findPrograms() (map[string]string, error) {
	var lacks []error
	if os.Geteuid() != 0 {
		lacks = append(lacks, errors.New("the cluster needs root"))
	}
	if _, err := ownCgroups(); err != nil {
		lacks = append(lacks, err)
	}
	if _, err := os.Stat(bridgeFilter); err != nil {
		lacks = append(lacks, errors.New("the bridge plugin needs br_netfilter for Services: modprobe br_netfilter"))
	}
	programs := map[string]string{}
	find := func(advice string, folders []string, names ...string) {
		for _, name := range names {
			for _, folder := range folders {
				if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
					programs[name] = path
					break
				}
			}
			if programs[name] == "" {
				lacks = append(lacks, fmt.Errorf("%s is missing: %s", name, advice))
			}
		}
	}
	// An empty folder stands for PATH.
	find(kubeAdvice, []string{os.Getenv("KUBE_BIN")},
		"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl", "coredns")
	find(debianAdvice, filepath.SplitList(hostPATH), "containerd", "ctr", "runc", "nft", "busybox")
	find(debianAdvice, []string{"/usr/lib/cni", "/usr/libexec/cni", cniBinDir}, plugins()...)
	if path := programs["busybox"]; path != "" && !static(path) {
		lacks = append(lacks, fmt.Errorf("%s is not linked statically: apt-get install busybox-static", path))
	}
	return programs, errors.Join(lacks...)
}

func plugins() []string { return []string{"ptp", "bridge", "host-local", "loopback"} }

func static(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
