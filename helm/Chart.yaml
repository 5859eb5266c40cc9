apiVersion: v2
name: lockstep
description: An LLM serving cluster that gives the same bits for the same request
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
