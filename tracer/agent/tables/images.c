/* Code images: reading one, finding its size, and telling the recorder what it was built from. */
#include <stdio.h>

#include "tables.h"

#define FATBIN_MAGIC 0xBA55ED50u
#define WRAPPER_MAGIC 0x466243B1u
#define ELF_MAGIC 0x464C457Fu

enum { SECTION_OF_ZEROS = 8, FIRST_VENDORS_SECTION = 0x70000000 };

typedef struct {
    uint64_t others[4], segments, sections;
    uint16_t more[3], segment_bytes, segment_count, section_bytes, section_count;
} ElfHeader;

typedef struct {
    uint32_t name, type;
    uint64_t flags, address, offset, size, others[3];
} ElfSection;

static bool starts_with(const void *data, uint32_t magic) { return !strncmp(data, (const char *)&magic, 4); }

const void *unwrapped(const void *image) {
    return starts_with(image, WRAPPER_MAGIC) ? ((const void *const *)image)[1] : image;
}

size_t image_size(const void *image) {
    const uint8_t *bytes = image;
    if (starts_with(image, FATBIN_MAGIC))
        return *(const uint16_t *)(bytes + 6) + *(const uint64_t *)(bytes + 8);
    if (!starts_with(image, ELF_MAGIC)) return strlen(image);
    const ElfHeader *header = image;
    const ElfSection *sections = (const void *)(bytes + header->sections);
    size_t count = header->section_count || !header->sections ? header->section_count : sections->size;
    size_t size = MAX(header->sections + count * sizeof *sections,
                      header->segments + header->segment_count * header->segment_bytes);
    /* What a section of one of NVIDIA's own types takes in the file cannot be told, but it precedes the
     * tables. */
    for (size_t i = 0; i < count; i++)
        if (sections[i].type != SECTION_OF_ZEROS && sections[i].type < FIRST_VENDORS_SECTION)
            size = MAX(size, sections[i].offset + sections[i].size);
    return size;
}

void *read_image(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    long length = fseek(file, 0, SEEK_END) ? -1 : ftell(file);
    char *data = length >= 0 && length < MOST_IMAGE_BYTES && !fseek(file, 0, SEEK_SET) ? zeroed(length) : NULL;
    if (data) *size = fread(data, 1, length, file);
    fclose(file);
    return data;
}

void send_job(enum Question kind, uint64_t job, const void *data, size_t size) {
    if (size < MOST_IMAGE_BYTES) free(ask(kind, WORDS(job), data, size, NULL, 0).block);
}

void send_built(uint64_t job, const void *image) { send_job(ASK_BUILT, job, image, image_size(image)); }

/* A program linked from relocatable device code lists the fatbins that it was linked from. */
void send_linked_sources(const void *wrapper) {
    const struct {
        uint32_t magic, version;
        const void *linked, *const *parts;
    } *header = wrapper;
    if (header->version != 2 || !header->parts) return;
    for (const void *const *part = header->parts; *part; part++)
        send_job(ASK_SOURCE, (uint64_t)wrapper, unwrapped(*part), image_size(unwrapped(*part)));
    send_built((uint64_t)wrapper, header->linked);
    send_job(ASK_FORGET, (uint64_t)wrapper, NULL, 0);
}
