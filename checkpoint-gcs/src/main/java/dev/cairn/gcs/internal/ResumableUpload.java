package dev.cairn.gcs.internal;

import com.google.cloud.WriteChannel;
import com.google.cloud.storage.BlobInfo;
import com.google.cloud.storage.Storage.BlobWriteOption;
import com.google.cloud.storage.StorageException;
import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.FileAlreadyExistsException;
import java.util.ArrayList;
import java.util.List;

/**
 * One object's upload as a single resumable stream, which leaves no temporary objects. The SDK
 * sends its CRC32C with the last chunk for the server to check, and ours is compared afterwards.
 */
final class ResumableUpload implements BlobWriter {
  private static final int ALIGNMENT = 256 << 10;

  private final Bucket bucket;
  private final String key;
  private final WriteChannel channel;
  private final int chunkSize;
  private long size;

  ResumableUpload(Bucket bucket, String key, int partSize) throws IOException {
    this.bucket = bucket;
    this.key = key;
    this.chunkSize = (partSize + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    List<BlobWriteOption> options = new ArrayList<>(List.of(BlobWriteOption.doesNotExist()));
    if (bucket.kmsKey() != null) {
      options.add(BlobWriteOption.kmsKeyName(bucket.kmsKey()));
    }
    BlobInfo object = bucket.describe(key, bucket.storageClass()).build();
    channel = call(() -> bucket.client().writer(object, options.toArray(BlobWriteOption[]::new)));
    channel.setChunkSize(chunkSize);
  }

  @Override
  public void write(ByteBuffer bytes) throws IOException {
    while (bytes.hasRemaining()) {
      int room = chunkSize - (int) (size % chunkSize);
      int count = Math.min(room, bytes.remaining());
      ByteBuffer piece = bytes.slice(bytes.position(), count);
      // Only the write that fills a chunk makes a request, and says anything about the store.
      if (count == room) {
        call(() -> writeFully(piece));
      } else {
        try {
          writeFully(piece);
        } catch (IOException | StorageException e) {
          throw explain(e);
        }
      }
      bytes.position(bytes.position() + count);
      size += count;
    }
  }

  private WriteChannel writeFully(ByteBuffer piece) throws IOException {
    while (piece.hasRemaining()) {
      channel.write(piece);
    }
    return channel;
  }

  private WriteChannel call(SessionCall.Action<WriteChannel> action) throws IOException {
    return SessionCall.run(bucket, key, this::explain, action);
  }

  @Override
  public void finish(int crc32c) throws IOException {
    call(
        () -> {
          channel.close();
          return channel;
        });
    if (!bucket.holds(key, size, crc32c)) {
      throw bucket.changedOnTheWay(key);
    }
  }

  private IOException explain(Exception e) {
    return Failures.status(e) == Bucket.PRECONDITION_FAILED
        ? new FileAlreadyExistsException(bucket.uri() + "/" + key)
        : bucket.explain("write", key, e);
  }

  /**
   * Closing the SDK's channel would publish a truncated object. Left alone, the session expires.
   */
  @Override
  public void close() {}
}
