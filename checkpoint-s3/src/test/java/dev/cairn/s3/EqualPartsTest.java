package dev.cairn.s3;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobWriter;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListMap;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import software.amazon.awssdk.auth.credentials.AnonymousCredentialsProvider;
import software.amazon.awssdk.core.checksums.RequestChecksumCalculation;
import software.amazon.awssdk.http.AbortableInputStream;
import software.amazon.awssdk.http.ExecutableHttpRequest;
import software.amazon.awssdk.http.HttpExecuteRequest;
import software.amazon.awssdk.http.HttpExecuteResponse;
import software.amazon.awssdk.http.SdkHttpClient;
import software.amazon.awssdk.http.SdkHttpRequest;
import software.amazon.awssdk.http.SdkHttpResponse;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;

/** A stream of more than a thousand parts, to a server that has the rule of Cloudflare R2. */
@Tag("large")
class EqualPartsTest {
  private static final int PARTS = 1_003;

  /** Drops the bytes, and keeps the size of each part. */
  private static final class Sizes implements SdkHttpClient {
    final Map<Integer, Long> ofParts = new ConcurrentSkipListMap<>();

    @Override
    public ExecutableHttpRequest prepareRequest(HttpExecuteRequest call) {
      SdkHttpRequest request = call.httpRequest();
      request
          .firstMatchingRawQueryParameter("partNumber")
          .ifPresent(
              number ->
                  ofParts.put(
                      Integer.valueOf(number),
                      Long.valueOf(request.firstMatchingHeader("Content-Length").orElseThrow())));
      byte[] reply = "<Result><UploadId>1</UploadId></Result>".getBytes(StandardCharsets.UTF_8);
      return new ExecutableHttpRequest() {
        @Override
        public HttpExecuteResponse call() {
          return HttpExecuteResponse.builder()
              .response(SdkHttpResponse.builder().statusCode(200).build())
              .responseBody(AbortableInputStream.create(new ByteArrayInputStream(reply)))
              .build();
        }

        @Override
        public void abort() {}
      };
    }

    @Override
    public void close() {}
  }

  @ParameterizedTest
  @CsvSource({
    "account.r2.cloudflarestorage.com, false, 1",
    "gateway.invalid, true, 1",
    "gateway.invalid, false, 2"
  })
  void partsGrowUnlessTheServerForbidsIt(String host, boolean asked, int sizes) throws IOException {
    Sizes server = new Sizes();
    try (S3Client client =
            S3Client.builder()
                .httpClient(server)
                .endpointOverride(URI.create("https://" + host))
                .region(Region.US_EAST_1)
                .credentialsProvider(AnonymousCredentialsProvider.create())
                .requestChecksumCalculation(RequestChecksumCalculation.WHEN_REQUIRED)
                .build();
        Backend backend =
            S3StorageManager.builder("bucket", "")
                .client(client)
                .partSize(5 << 20)
                .concurrency(2)
                .equalParts(asked)
                .buildBackend();
        BlobWriter writer = backend.write("stream", -1)) {
      ByteBuffer part = ByteBuffer.allocate(5 << 20);
      for (int i = 0; i < PARTS; i++) {
        writer.write(part.clear());
      }
      writer.finish(0);
    }
    assertThat(Set.copyOf(server.ofParts.values())).hasSize(sizes);
  }
}
