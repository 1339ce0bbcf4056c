package dev.cairn;

import java.util.Map;

/**
 * One point of a run's curves.
 *
 * @param step the training step at which it was measured
 * @param metrics the values, by name
 * @param commit the id of the commit that it was stored with, as the run's {@linkplain
 *     RunReader#history history} has it
 * @param saved whether these are that commit's own metrics, and not some that were {@linkplain
 *     Run#record recorded} without a checkpoint
 */
public record Measurement(long step, Map<String, Double> metrics, String commit, boolean saved) {}
