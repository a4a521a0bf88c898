"""Cluster, Sentinel, TLS and restricted servers, all real."""
