/** Checkpoints on HDFS, through Hadoop's FileSystem. */
@NullMarked
package dev.cairn.hadoop;

import org.jspecify.annotations.NullMarked;
