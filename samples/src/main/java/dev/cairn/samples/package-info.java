/**
 * Training jobs that can be killed at any moment. Start reading at {@link dev.cairn.samples.Train}.
 */
@NullMarked
package dev.cairn.samples;

import org.jspecify.annotations.NullMarked;
