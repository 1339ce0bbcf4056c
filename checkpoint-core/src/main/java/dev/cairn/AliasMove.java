package dev.cairn;

import java.time.Instant;
import java.util.Optional;

/**
 * One change of an {@linkplain StorageManager#alias alias}.
 *
 * @param storageId the checkpoint at which it then pointed, or empty if it was removed
 * @param movedAt the time, by the clock of the process that moved it
 */
public record AliasMove(Optional<String> storageId, Instant movedAt) {}
