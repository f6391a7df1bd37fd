"""Datasets under transformers' Trainer. Only a Trainer's own calls import that library."""
