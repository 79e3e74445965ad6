"""The deep GP-LVM: oil flow, motion capture and the adaptive rate."""
