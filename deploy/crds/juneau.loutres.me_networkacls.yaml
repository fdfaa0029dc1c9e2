---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: networkacls.juneau.loutres.me
spec:
  group: juneau.loutres.me
  names:
    categories:
    - juneau
    kind: NetworkACL
    listKind: NetworkACLList
    plural: networkacls
    shortNames:
    - netacl
    singular: networkacl
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.vpc
      name: Vpc
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NetworkACL polices every Pod of the Subnets that name it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: |-
              NetworkACLSpec holds an ACL's rules. A nil direction is omitted and an empty
              one is [], which is why both are tagged omitzero and not omitempty.
            properties:
              egress:
                description: Egress allows everything when omitted, and otherwise
                  denies what no rule matches.
                items:
                  description: NetworkACLRule allows or denies the flows that it matches.
                  properties:
                    action:
                      description: 'Action is what an ACL rule does: allow or deny.'
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be allow or deny
                        rule: self.lowerAscii() in ['allow', 'deny']
                    cidr:
                      description: |-
                        CIDR holds the peer's address. Without it the rule matches any peer, but allows no
                        IPv6 after rules that deny ranges of IPv4 only.
                      maxLength: 43
                      type: string
                      x-kubernetes-validations:
                      - message: must be a CIDR such as 10.0.0.0/24 or 2001:db8::/64,
                          with /32 or /128 for one address
                        rule: isCIDR(self)
                    description:
                      type: string
                    ports:
                      description: Ports is empty for all ports. Only tcp, udp and
                        sctp take ports.
                      items:
                        description: Port selects destination ports. Exactly one field
                          is set.
                        properties:
                          port:
                            format: int32
                            maximum: 65535
                            minimum: 1
                            type: integer
                          portRange:
                            description: PortRange includes both of its ends.
                            properties:
                              from:
                                format: int32
                                maximum: 65535
                                minimum: 1
                                type: integer
                              to:
                                format: int32
                                maximum: 65535
                                minimum: 1
                                type: integer
                            required:
                            - from
                            - to
                            type: object
                            x-kubernetes-validations:
                            - message: from is above to
                              rule: self.from <= self.to
                        type: object
                        x-kubernetes-validations:
                        - message: needs exactly one of port and portRange
                          rule: has(self.port) != has(self.portRange)
                      maxItems: 256
                      type: array
                    priority:
                      description: Priority is unique in its direction. The lowest
                        that matches decides.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    protocol:
                      anyOf:
                      - type: integer
                      - type: string
                      description: |-
                        Protocol is all (the default), icmp, icmpv6, tcp, udp, gre, esp, ah, sctp, or a
                        number from 0 to 255. Over IPv6, icmp stands for ICMPv6 too.
                      pattern: ^(?i:all|icmp|icmpv6|tcp|udp|gre|esp|ah|sctp|1?[0-9]?[0-9]|2[0-4][0-9]|25[0-5])$
                      x-kubernetes-int-or-string: true
                  required:
                  - action
                  - priority
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .ports
                    message: 'only tcp, udp and sctp take ports: set protocol to one
                      of them'
                    rule: '!has(self.ports) || size(self.ports) == 0 || has(self.protocol)
                      && (type(self.protocol) == int ? self.protocol in [6, 17, 132]
                      : self.protocol in [''tcp'', ''udp'', ''sctp'', ''TCP'', ''UDP'',
                      ''SCTP'', ''Tcp'', ''Udp'', ''Sctp'', ''6'', ''17'', ''132''])'
                  - fieldPath: .protocol
                    message: must be a name, or a number from 0 to 255
                    rule: '!has(self.protocol) || type(self.protocol) == string ||
                      self.protocol >= 0 && self.protocol <= 255'
                maxItems: 1024
                type: array
                x-kubernetes-validations:
                - message: each rule of a direction needs its own priority
                  rule: 'size(self.transformMapEntry(i, r, {r.priority: i})) == size(self)'
              ingress:
                description: Ingress allows everything when omitted, and otherwise
                  denies what no rule matches.
                items:
                  description: NetworkACLRule allows or denies the flows that it matches.
                  properties:
                    action:
                      description: 'Action is what an ACL rule does: allow or deny.'
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be allow or deny
                        rule: self.lowerAscii() in ['allow', 'deny']
                    cidr:
                      description: |-
                        CIDR holds the peer's address. Without it the rule matches any peer, but allows no
                        IPv6 after rules that deny ranges of IPv4 only.
                      maxLength: 43
                      type: string
                      x-kubernetes-validations:
                      - message: must be a CIDR such as 10.0.0.0/24 or 2001:db8::/64,
                          with /32 or /128 for one address
                        rule: isCIDR(self)
                    description:
                      type: string
                    ports:
                      description: Ports is empty for all ports. Only tcp, udp and
                        sctp take ports.
                      items:
                        description: Port selects destination ports. Exactly one field
                          is set.
                        properties:
                          port:
                            format: int32
                            maximum: 65535
                            minimum: 1
                            type: integer
                          portRange:
                            description: PortRange includes both of its ends.
                            properties:
                              from:
                                format: int32
                                maximum: 65535
                                minimum: 1
                                type: integer
                              to:
                                format: int32
                                maximum: 65535
                                minimum: 1
                                type: integer
                            required:
                            - from
                            - to
                            type: object
                            x-kubernetes-validations:
                            - message: from is above to
                              rule: self.from <= self.to
                        type: object
                        x-kubernetes-validations:
                        - message: needs exactly one of port and portRange
                          rule: has(self.port) != has(self.portRange)
                      maxItems: 256
                      type: array
                    priority:
                      description: Priority is unique in its direction. The lowest
                        that matches decides.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    protocol:
                      anyOf:
                      - type: integer
                      - type: string
                      description: |-
                        Protocol is all (the default), icmp, icmpv6, tcp, udp, gre, esp, ah, sctp, or a
                        number from 0 to 255. Over IPv6, icmp stands for ICMPv6 too.
                      pattern: ^(?i:all|icmp|icmpv6|tcp|udp|gre|esp|ah|sctp|1?[0-9]?[0-9]|2[0-4][0-9]|25[0-5])$
                      x-kubernetes-int-or-string: true
                  required:
                  - action
                  - priority
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .ports
                    message: 'only tcp, udp and sctp take ports: set protocol to one
                      of them'
                    rule: '!has(self.ports) || size(self.ports) == 0 || has(self.protocol)
                      && (type(self.protocol) == int ? self.protocol in [6, 17, 132]
                      : self.protocol in [''tcp'', ''udp'', ''sctp'', ''TCP'', ''UDP'',
                      ''SCTP'', ''Tcp'', ''Udp'', ''Sctp'', ''6'', ''17'', ''132''])'
                  - fieldPath: .protocol
                    message: must be a name, or a number from 0 to 255
                    rule: '!has(self.protocol) || type(self.protocol) == string ||
                      self.protocol >= 0 && self.protocol <= 255'
                maxItems: 1024
                type: array
                x-kubernetes-validations:
                - message: each rule of a direction needs its own priority
                  rule: 'size(self.transformMapEntry(i, r, {r.priority: i})) == size(self)'
              vpc:
                description: Vpc names the Vpc whose Subnets may use the ACL.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: 'cannot change: delete the NetworkACL and create it again'
                  rule: self == oldSelf
            required:
            - vpc
            type: object
          status:
            description: Status is what the controller says of an object.
            properties:
              conditions:
                description: Conditions holds Ready, which says whether the object
                  can be enforced as written.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
