package policy

// checkRoutes finds the ways out that lead nowhere.
func (c *checker) checkRoutes() {
	tables, gateways := map[*RouteTable]bool{}, map[string]bool{}
	for _, subnet := range c.Subnets {
		const closed = "the Subnet has no way out"
		tables[c.RouteTableOf(subnet)] = true
		switch table := c.RouteTables[subnet.TableName()]; {
		case subnet.Vpc == DefaultVpc:
		case table == nil && subnet.RouteTable != "":
			c.addf(CodeNoRoute, subnet.Ref(), PartRouteTable, nil, "RouteTable %s does not exist%s: %s", subnet.RouteTable, hint(subnet.RouteTable, c.RouteTables), closed)
		case table != nil && table.Vpc != subnet.Vpc:
			c.addf(CodeNoRoute, subnet.Ref(), PartRouteTable, nil, "RouteTable %s is in Vpc %s, not in Vpc %s: %s", table.Name, table.Vpc, subnet.Vpc, closed)
		}
	}
	for _, table := range c.RouteTables {
		for _, route := range table.Routes {
			gateways[route.Gateway] = true
			// A route of another type has had its notice.
			if fault := c.RouteFault(table, route); fault != "" && route.Via == ViaNATGateway {
				c.addf(CodeNoRoute, table.Ref(), PartRoutes, nil, "%s%s: the route to %s leads nowhere", fault, hint(route.Gateway, c.Gateways), route.Dst)
			}
		}
		if c.inOverlay(table.Ref(), table.Vpc) && !tables[table] {
			c.addf(CodeUnused, table.Ref(), PartObject, nil, "no Subnet uses it: give it the name of Vpc %s, or name it in a Subnet's spec.routeTable", table.Vpc)
		}
	}
	for _, gateway := range c.Gateways {
		if c.inOverlay(gateway.Ref(), gateway.Vpc) && !gateways[gateway.Name] {
			c.addf(CodeUnused, gateway.Ref(), PartObject, nil, "no route names it, so nothing leaves through it")
		}
	}
}

// inOverlay reports whether a part of a way out is in an overlay Vpc, and warns if its Vpc is missing.
func (c *checker) inOverlay(object Ref, vpc string) bool {
	if c.Vpcs[vpc] == nil {
		c.addf(CodeNoRoute, object, PartVpc, nil, "Vpc %s does not exist%s", vpc, hint(vpc, c.Vpcs))
	}
	return c.Vpcs[vpc].IsOverlay()
}

// checkVpcServices finds the Services that a Vpc cannot use, though they name it.
func (c *checker) checkVpcServices() {
	require := func(service *Service, part Part, name string) {
		switch vpc := c.Vpcs[name]; {
		case vpc == nil:
			c.addf(CodeNoService, service.Ref(), part, nil, "Vpc %s does not exist%s", name, hint(name, c.Vpcs))
		case name != DefaultVpc && !vpc.Services && len(service.ClusterIPs) > 0:
			c.addf(CodeNoService, service.Ref(), part, nil, "Vpc %s does not set spec.service.consume, so its Pods cannot use the Service", name)
		}
	}
	for _, service := range c.Services {
		require(service, PartOwner, service.Vpc())
		consumers := service.scope().Consumers
		if len(consumers) > 0 && !service.Shared() {
			c.addf(CodeNoService, service.Ref(), PartConsumers, nil, "the Service is not shared, so the list opens it to no Vpc")
			continue
		}
		for _, name := range consumers {
			require(service, PartConsumers, name)
		}
	}
}

// meetsOutside reports whether an overlay's Pods may have peers outside its Subnets:
// the node that probes them, or a shared Service or a host on the way out.
func (c *checker) meetsOutside(vpc *Vpc, dir Direction) bool {
	if dir == Ingress {
		return c.probed[vpc.Name]
	}
	for _, table := range c.RouteTables {
		if table.Vpc == vpc.Name {
			return true
		}
	}
	return vpc.Services
}
