"""The readers that several formats share: for headers, tar members, sidecar files and Arrow's batches."""
