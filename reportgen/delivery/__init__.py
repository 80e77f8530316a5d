"""Delivery channels: email, chat and wikis, behind one protocol."""
