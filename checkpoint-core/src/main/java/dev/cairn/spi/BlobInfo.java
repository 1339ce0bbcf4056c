package dev.cairn.spi;

import java.time.Instant;

/**
 * One blob in a listing.
 *
 * @param key the whole key, relative to the root
 * @param size the length in bytes
 * @param modified the store's time of the last write, used only for grace periods
 */
public record BlobInfo(String key, long size, Instant modified) {}
