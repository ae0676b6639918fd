"""What several formats share: headers, tar members, sidecar files and Arrow's batches."""
