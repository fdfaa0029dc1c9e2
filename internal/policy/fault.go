package policy

// Fault is a way in which an object fails closed. A file with an error can be
// refused, but an object of the API server exists whether or not it can be read.
type Fault uint8

// The faults of a Pod.
const (
	// FaultGroups leaves the Pod in its Vpc, in no group that a rule can name.
	FaultGroups Fault = iota + 1
	// FaultSubnet puts the Pod in no Vpc, so that its address passes for nobody's.
	FaultSubnet
)

// invalidName is a name that no object can have. A fault is stored as a reference to
// it: whatever reads the model, a client of an earlier release included, already
// denies where a reference leads nowhere.
const invalidName = "(invalid)"

// Fail has all traffic of the Pod denied. Call it before a Model holds the Pod.
func (p *Pod) Fail(fault Fault) {
	if fault == FaultSubnet {
		p.Subnet = invalidName
	} else {
		p.Groups = []string{invalidName}
	}
}

// Fail has all traffic of the Subnet's Pods denied. Call it before a Model holds the Subnet.
func (s *Subnet) Fail() { s.ACL = invalidName }
