apiVersion: v2
name: berth
description: Sandboxes for AI agents, with a node of Berth on each chosen host
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
