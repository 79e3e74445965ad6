"""The `.keras` archive and the SavedModel export."""
