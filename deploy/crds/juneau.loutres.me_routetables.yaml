---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: routetables.juneau.loutres.me
spec:
  group: juneau.loutres.me
  names:
    categories:
    - juneau
    kind: RouteTable
    listKind: RouteTableList
    plural: routetables
    singular: routetable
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
        description: |-
          RouteTable says which addresses outside a Vpc its Subnets may reach. The one
          that has the Vpc's name is for every Subnet that names no other.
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
            description: RouteTableSpec is what a RouteTable's author asks for.
            properties:
              routes:
                description: Routes may be in any order. The longest dst that holds
                  an address decides.
                items:
                  description: Route is one entry of a RouteTable.
                  properties:
                    dst:
                      description: Dst is the range that the route is for.
                      maxLength: 43
                      type: string
                      x-kubernetes-validations:
                      - message: must be a CIDR such as 0.0.0.0/0, with /32 for one
                          address
                        rule: isCIDR(self)
                    via:
                      description: Via is the next hop.
                      properties:
                        endpointName:
                          description: EndpointName is for one of Juneau's other types.
                            It is accepted and does nothing.
                          type: string
                        natGateway:
                          description: NATGateway names a NATGateway of the table's
                            Vpc.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        transitGateway:
                          description: TransitGateway is for one of Juneau's other
                            types. It is accepted and does nothing.
                          type: string
                        type:
                          description: Type is natGateway. Any other is accepted,
                            and the route then leads nowhere.
                          maxLength: 63
                          minLength: 1
                          type: string
                        vpcPeering:
                          description: VpcPeering is for one of Juneau's other types.
                            It is accepted and does nothing.
                          type: string
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .natGateway
                        message: is required in a route of type natGateway
                        rule: self.type != 'natGateway' || has(self.natGateway)
                  required:
                  - dst
                  - via
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - dst
                x-kubernetes-list-type: map
              vpc:
                description: Vpc names the table's Vpc.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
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
