/** What the command prints: text that stays text, JSON and progress. */
@NullMarked
package dev.cairn.cli.internal.output;

import org.jspecify.annotations.NullMarked;
