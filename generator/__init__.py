"""Seeded, made-up GPU clusters, written as the logs of real tools. Shares no code with gpukit."""
