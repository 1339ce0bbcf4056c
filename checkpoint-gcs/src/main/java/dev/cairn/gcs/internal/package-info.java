/** The inside of {@code checkpoint-gcs}. It is no API, and may change in any release. */
@NullMarked
package dev.cairn.gcs.internal;

import org.jspecify.annotations.NullMarked;
