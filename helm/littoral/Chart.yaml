apiVersion: v2
name: littoral
description: Spatial omics analysis as Python services over gRPC
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
