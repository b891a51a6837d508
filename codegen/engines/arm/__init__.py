"""What AArch32 and AArch64 share."""
