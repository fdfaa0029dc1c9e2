---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: remotepodslices.juneau.loutres.me
spec:
  group: juneau.loutres.me
  names:
    kind: RemotePodSlice
    listKind: RemotePodSliceList
    plural: remotepodslices
    singular: remotepodslice
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: RemotePodSlice is some of the Pods of one namespace of a RemoteCluster.
          Only the controller writes it.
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
            description: RemotePodSliceSpec holds mirrored Pods.
            properties:
              cluster:
                description: Cluster names the RemoteCluster.
                maxLength: 63
                type: string
              namespace:
                description: Namespace is that of the Pods in their own cluster.
                maxLength: 63
                type: string
              namespaceLabels:
                additionalProperties:
                  type: string
                description: NamespaceLabels are the labels that it has there.
                type: object
              pods:
                items:
                  description: RemotePod is what rules can tell about a Pod of another
                    cluster.
                  properties:
                    addresses:
                      items:
                        type: string
                      type: array
                    labels:
                      additionalProperties:
                        type: string
                      type: object
                    name:
                      type: string
                    ports:
                      items:
                        description: NamedPort is a port of a machine or of a remote
                          Pod.
                        properties:
                          name:
                            maxLength: 15
                            pattern: ^(\d+-)*\d*[a-z][a-z\d]*(-[a-z\d]+)*$
                            type: string
                          port:
                            format: int32
                            maximum: 65535
                            minimum: 1
                            type: integer
                          protocol:
                            description: Protocol is TCP unless it is given.
                            enum:
                            - TCP
                            - UDP
                            - SCTP
                            type: string
                        required:
                        - name
                        - port
                        type: object
                      type: array
                  required:
                  - addresses
                  - name
                  type: object
                maxItems: 128
                type: array
            required:
            - cluster
            - namespace
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
